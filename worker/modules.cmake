tooljail_module(worker/paths USES proto)
tooljail_module(worker/base USES worker/paths)
tooljail_module(helper/survey USES worker/paths helper/git lib/path lib/wildcard) # never as root
tooljail_module(worker/init USES worker/base helper/survey)
tooljail_module(worker/session USES worker/init)
tooljail_module(worker/stage USES worker/init)
tooljail_module(worker USES worker/session worker/stage helper helper/trust)

tooljail_program(tooljail-worker libexec/tooljail worker)
target_link_options(tooljail-worker PRIVATE ${LINK_ALONE})
