<?xml version="1.0" encoding="UTF-8"?>
<!--
The Fast DDS profile that rgbd-edge gives its own node, where the kernel allows sockets that hold several images.

Without shared memory here, a driver on this machine sends through loopback, so it needs no profile of its own.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_socket</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>33554432</receiveBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_socket" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_socket</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
