from diffssr.rig.camera_info import write_camera_info as write_camera_info  # TRANSITION
