# An OpenAI-compatible endpoint, for mode=eval and collect. It is asked for model.path, with the key in OPENAI_API_KEY.
defaults: [native, _self_]
backend: api
max_batch_replies: 8
