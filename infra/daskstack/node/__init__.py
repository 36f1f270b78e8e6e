"""What runs on each machine. It needs only the packages in images/node.in."""
