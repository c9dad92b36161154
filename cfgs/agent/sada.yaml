# SADA (Almuzairee et al., arXiv 2405.17416). It keeps DrQ-v2's other keys.
_target_: drqv2.agent.SADAAgent
strong_augmentation: conv # conv, overlay, rotate, shift or identity; from a [list], one is drawn for each sample
overlay_images: null # a folder of images or videos for overlay; null is coloured noise
