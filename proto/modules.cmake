tooljail_module(proto USES lib/base)
tooljail_module(proto/varlink USES lib/text LINKS jansson)
