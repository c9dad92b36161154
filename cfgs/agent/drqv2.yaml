# DrQ-v2, whose settings are in config.yaml. This file lets a sweep say agent=drqv2,drm.
_target_: drqv2.DrQV2Agent
