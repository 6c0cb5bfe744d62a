"""The backend-independent graph: what capture makes, the passes rewrite and a file stores."""
