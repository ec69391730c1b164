"""One self-contained HTML page about a model."""

from onnxferry.errors import needs_extra

with needs_extra("report", "The report"):
    from onnxferry_bench.report.page import check_report_path, write_report

__all__ = ["check_report_path", "write_report"]
