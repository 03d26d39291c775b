"""ROS 2: messages, bags and the node."""
