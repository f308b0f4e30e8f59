"""Writing new nodes. `Builder` drafts them, and `DimWriter` computes dims and reshapes to them."""
