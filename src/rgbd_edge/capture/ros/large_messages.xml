<?xml version="1.0" encoding="UTF-8"?>
<!--
A Fast DDS profile for the process that publishes a camera's images.

Fast DDS sends through 0.5 MB of shared memory, which is less than one image, so it overwrites what has not been read.
This profile gives it 32 MB. It adds no network transport, so ROS's settings still decide which machines see the topics.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_messages" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>true</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
