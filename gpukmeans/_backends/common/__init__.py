"""What more than one backend works out on the host."""
