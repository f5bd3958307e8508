defaults: [ray, _self_]
backend: inline
