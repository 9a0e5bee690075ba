"""Every use of a private TensorFlow or Keras name. `tests/compat` pins what each relies on."""
