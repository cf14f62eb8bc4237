"""How the camera moved: tracking, heading, cuts and turns."""
