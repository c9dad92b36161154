# Upstream's name for it.
defaults: [local]
