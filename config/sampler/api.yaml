# For mode=eval and collect: asks an OpenAI-compatible endpoint for model.path. The key is OPENAI_API_KEY.
defaults: [native, _self_]
backend: api
max_batch_replies: 8
