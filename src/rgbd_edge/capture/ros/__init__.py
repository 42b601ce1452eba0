"""ROS images as frames. Only `bag` needs rosbags; the rest takes any object with a message's fields."""
