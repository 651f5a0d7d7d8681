tooljail_module(stage/guards USES proto lib/wildcard) # `tooljail why` answers by these too
tooljail_module(stage USES stage/guards proto/varlink LINKS md z)
tooljail_program(tooljail-stage libexec/tooljail stage)

# It starts after every staged call, so it is static wherever its libraries can be.
find_library(JANSSON_ARCHIVE libjansson.a)
find_library(MD_ARCHIVE libmd.a)
find_library(Z_ARCHIVE libz.a)
if(JANSSON_ARCHIVE AND MD_ARCHIVE AND Z_ARCHIVE)
  target_link_options(tooljail-stage PRIVATE ${LINK_ALONE})
endif()
