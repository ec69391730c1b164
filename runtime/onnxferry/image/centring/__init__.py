"""The `centred` style: find one object, leave out any frame round it, and redraw it as MNIST would."""
