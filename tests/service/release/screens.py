"""Using the viewer as a person does: with a mouse on a desktop, and with fingers on a phone."""

import base64
import io

import numpy as np
from PIL import Image

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {
        "viewport": {"width": 390, "height": 720},
        "device_scale_factor": 2,
        "has_touch": True,
        "is_mobile": True,
    },
}

_CANVAS = """async () => {
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return document.querySelector(".viewer canvas").toDataURL();
}"""


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), int)


class Screen:
    """Points are in CSS pixels from the centre of the viewer's stage."""

    def __init__(self, page, touch):
        self.page, self.touch = page, touch
        self.stage = page.locator(".viewer .stage")
        self._devtools = page.context.new_cdp_session(page)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, *names):
        for name in names:
            self.button(name).tap() if self.touch else self.button(name).click()

    def drag(self, *points):
        if self.touch:
            return self.fingers(*([point] for point in points))
        first, *rest = self._on_page(points)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point, steps=2)
        return self.page.mouse.up()

    def fingers(self, *moments):
        """Each moment lists where the fingers are."""
        down = 0
        for points in moments:
            touches = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(self._on_page(points))]
            kind, down = "touchStart" if len(points) > down else "touchMove", len(points)
            self._devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
        self._devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def double_the_zoom(self):
        """By a pinch or by the wheel."""
        if self.touch:
            return self.fingers([(-30, 0)], [(-30, 0), (30, 0)], [(-45, 0), (45, 0)], [(-60, 0), (60, 0)])
        self.page.mouse.move(*self._on_page([(0, 0)])[0])
        self.page.mouse.wheel(0, -150)
        return self.page.mouse.wheel(0, -150)

    def shown(self, size=None, zoom=1):
        """The pictures' pixels on the stage, or in an area of `size` at its centre. Each must be a sharp square."""
        canvas = np.asarray(
            Image.open(io.BytesIO(base64.b64decode(self.page.evaluate(_CANVAS).partition(",")[2]))), int
        )
        step = zoom * self.page.evaluate("devicePixelRatio")
        if size is None:
            return canvas[::step, ::step, :3]
        (height, width), (rows, columns, _) = size, canvas.shape
        top, left = (rows - height * step + 1) // 2, (columns - width * step + 1) // 2
        area = canvas[top : top + height * step, left : left + width * step, :3]
        assert np.array_equal(area, area[::step, ::step].repeat(step, 0).repeat(step, 1))
        return area[::step, ::step]

    def _on_page(self, points):
        self.stage.scroll_into_view_if_needed()
        box = self.stage.bounding_box()
        return [(box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y) for x, y in points]
