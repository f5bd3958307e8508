defaults: [native, _self_]
backend: api
max_batch_replies: 8
