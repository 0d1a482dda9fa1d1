"""Every public function and command, on three sizes of input, beside its peer."""
