"""What the clients of environment servers share."""
