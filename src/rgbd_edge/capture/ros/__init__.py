"""ROS images as frames. `bag` needs rosbags and `live` rclpy; the rest takes either's messages."""
