"""What a fit minimises: a loss over the observed cells, and terms on each mode's factor."""
