target_sources(matlane_server PRIVATE metrics_protocol.cc reload_status.cc watchdog.cc)
if(TARGET absl::log_initialize)
  target_link_libraries(matlane_server PRIVATE absl::log_globals absl::log_initialize
                                               absl::log_sink_registry)
endif()
