target_sources(unisono_internal PRIVATE
  invitation.cpp launcher.cpp process.cpp rendezvous.cpp rendezvous_meeting.cpp
  rendezvous_socket.cpp system_error.cpp unique_id.cpp)
