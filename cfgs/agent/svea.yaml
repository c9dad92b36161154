# SVEA (Hansen et al., arXiv 2107.00644). It keeps DrQ-v2's other keys.
_target_: drqv2.agent.SVEAAgent
strong_augmentation: conv # conv, overlay, rotate, shift or identity; from a [list], one is drawn for each sample
overlay_images: null # a folder of images or videos for overlay; null is coloured noise
