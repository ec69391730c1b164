// Just enough JSON for a model's metadata. In an app, use your own JSON library.
#pragma once
#include <stdexcept>
#include <string>
#include <vector>

struct Metadata {
  std::string json;

  // A quotation mark inside a label is escaped, so no label can pass for a key.
  size_t after(const std::string& key) const {
    for (const char* before : {"{\"", ",\"", " \""})
      if (size_t at = json.find(before + key + "\":"); at != std::string::npos)
        return json.find_first_not_of(' ', at + key.size() + 4);
    throw std::runtime_error("The model's metadata has no " + key + ".");
  }
  double number(const std::string& key) const { return std::stod(json.substr(after(key), 32)); }
  std::string text(const std::string& key) const {
    size_t at = after(key);
    return string_at(at);
  }
  std::vector<std::string> texts(const std::string& key) const {
    std::vector<std::string> found;
    for (size_t at = after(key); json.at(at) != ']';) found.push_back(string_at(at = json.find('"', at)));
    return found;
  }

  // As UTF-8. It moves `at` past the closing quotation mark.
  std::string string_at(size_t& at) const {
    std::string found;
    for (++at; json.at(at) != '"'; ++at) {
      if (json[at] != '\\') {
        found += json[at];
      } else if (json.at(++at) != 'u') {
        size_t control = std::string("bfnrt").find(json[at]);
        found += control == std::string::npos ? json[at] : "\b\f\n\r\t"[control];
      } else {
        auto unit = [&] { return std::stoi(json.substr((at += 4) - 3, 4), nullptr, 16); };
        int code = unit();
        if (code >> 10 == 0x36) at += 2, code = 0x10000 + ((code & 0x3FF) << 10) + (unit() & 0x3FF);
        int more = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF);
        found += char((more ? 0xFF80 >> more : 0) | code >> 6 * more);
        while (more--) found += char(0x80 | (code >> 6 * more & 0x3F));
      }
    }
    return ++at, found;
  }
};
