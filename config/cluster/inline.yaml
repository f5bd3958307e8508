# Everything runs in one process. Ray need not be installed.
defaults: [ray, _self_]
backend: inline
