"""A recorded episode as a GIF."""

from collections.abc import Mapping
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 252
GAP = 8
CAPTION = 24
MILLISECONDS = 40
# Fewer greys, since noise at 256 of them makes a file of many megabytes.
LEVEL_STEP = 8


def episode_gif(episode: Mapping[str, np.ndarray]) -> bytes:
    """The task's frames, beside the mapped ones if there are any, over the return so far."""
    if "mapped" in episode:
        panels = {"Target": episode["frames"], "Mapped to the source": episode["mapped"]}
    else:
        panels = {"Task": episode["frames"]}
    font = ImageFont.load_default(14)
    blank = Image.new("L", (len(panels) * (SIDE + GAP) + GAP, SIDE + 2 * CAPTION), 255)
    lefts = [GAP + index * (SIDE + GAP) for index in range(len(panels))]
    for left, title in zip(lefts, panels, strict=True):
        ImageDraw.Draw(blank).text((left, 4), title, fill=0, font=font)
    pictures = []
    for step, total in enumerate(episode["returns"]):
        picture = blank.copy()
        for left, frames in zip(lefts, panels.values(), strict=True):
            frame = Image.fromarray(frames[step] // LEVEL_STEP * LEVEL_STEP)
            size = [round(side * SIDE / max(frame.size)) for side in frame.size]
            picture.paste(frame.resize(size, Image.Resampling.NEAREST), (left, CAPTION))
        caption = f"Return {total:+g}"
        ImageDraw.Draw(picture).text((GAP, SIDE + CAPTION + 4), caption, fill=0, font=font)
        pictures.append(picture)
    durations = [MILLISECONDS] * (len(pictures) - 1) + [2000]
    file = BytesIO()
    pictures[0].save(
        file, "GIF", append_images=pictures[1:], duration=durations, loop=0, optimize=False
    )
    return file.getvalue()
