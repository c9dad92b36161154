# python train.py --config-dir examples/auxiliary_loss --config-name state_prediction preset=quick
defaults:
  - config
  - _self_

agent:
  _target_: state_prediction.StatePredictionAgent
  state_dim: 4 # the cartpole's; for another task, the first update says what it should be
  state_weight: 1.0
  horizon: ${nstep}
  encoder:
    _target_: state_prediction.StridedEncoder
    channels: 32

replay:
  extra_fields: [physics_state]
  window: ${nstep}
