"""The density as a movie, beside its time series in an evolution."""

import logging
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import animation
from matplotlib.artist import Artist

from fpsolve.errors import InputError
from fpsolve.plots import panels, parts, paths, scales
from fpsolve.plots.choices import frames_to_play
from fpsolve.plots.drawings import Drawing
from fpsolve.plots.lettering import find_fonts, finish, legend_below
from fpsolve.plots.style import BLUE
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

MOST_FRAMES = 300  # longer runs are thinned evenly
_MOST_COLUMNS = 4


def write_movie(result: Result, time_series: Sequence[Drawing], path: Path) -> None:
    if not result.frames_done:
        raise InputError("this result has no frames to make a movie of; plot it to .png")
    if not parts.densities(result):
        raise InputError(f"a movie needs every frame or output.marginals, but {result.why_not_stored}; plot it to .png")
    frames = frames_to_play(result, MOST_FRAMES)
    speed = int(np.clip(len(frames) // 5, 2, 20))
    is_gif = path.suffix.lower() == ".gif"
    with mpl.rc_context({} if is_gif else {"animation.ffmpeg_path": _ffmpeg()}):
        scene = _Scene(result, time_series, frames)
        writer = animation.PillowWriter(speed) if is_gif else _FFMpegWriter(speed)
        with writer.saving(scene.figure, path, dpi=100):
            for frame in frames:
                scene.show(frame)
                writer.grab_frame()
                scene.figure.set_layout_engine("none")  # laid out once, so that nothing jitters


class _FFMpegWriter(animation.FFMpegWriter):
    """Raises an OSError of one line if ffmpeg cannot write."""

    @property
    def output_args(self) -> list[str]:
        return ["-xerror", *super().output_args]  # without which it can fail to end the file, and yet exit 0

    def finish(self) -> None:
        log = logging.getLogger(animation.__name__)
        was_disabled, log.disabled = log.disabled, True  # it would print all that ffmpeg says
        try:
            super().finish()
        except subprocess.CalledProcessError as error:
            said = signal.strsignal(-error.returncode) if error.returncode < 0 else error.stderr.partition("\n")[0]
            raise OSError(f"ffmpeg stopped: {said}") from None
        finally:
            log.disabled = was_disabled


def _ffmpeg() -> str:
    with suppress(ImportError, RuntimeError):
        import imageio_ffmpeg

        return str(imageio_ffmpeg.get_ffmpeg_exe())
    if found := shutil.which("ffmpeg"):
        return found
    raise InputError("an .mp4 needs ffmpeg: install it or the package imageio-ffmpeg, or write a .gif")


class _Scene:
    def __init__(self, result: Result, time_series: Sequence[Drawing], frames: Array) -> None:
        self._time, self._views = result.time, panels.all_views(result)
        count = len(self._views) + len(time_series)
        rows = -(-count // _MOST_COLUMNS)
        columns = -(-count // rows)
        self.figure = panels.new_figure(result, 5 if count == 1 else 4.4 * columns, 4.4 * rows)
        self._panels = [self.figure.add_subplot(rows, columns, 1 + place) for place in range(count)]
        self._cursors, self._cloud, self._artists = [], list[Artist](), list[Any]()
        for draw_series in reversed(time_series):
            draw_series(panel := self._panels.pop())
            self._cursors.append(panel.axvline(result.time[0], color="k", linewidth=0.6))
        for panel, (shown, view) in zip(self._panels, self._views, strict=True):
            first = shown.read_frame(0)
            if len(view) == 1:
                panels.draw_line_viewport(panel, shown, frames)
                curve = panels.marginal(shown, first, view)
                self._artists += panel.plot(shown[shown.axes[0]], curve, color=BLUE, label="density")
                self._cloud += paths.draw_cloud(panel, shown, 0, view)
                legend_below(panel)
            else:
                self._artists.append(panels.draw_map(panel, shown, first, view))
        if maps := [each for each, (_, view) in zip(self._artists, self._views, strict=True) if len(view) > 1]:
            self.figure.colorbar(maps[-1], ax=maps[-1].axes, label=panels.share_label(result), shrink=0.7)
        finish(self.figure)

    def show(self, frame: int) -> None:
        for artist in self._cloud:
            artist.remove()
        self._cloud = []
        for panel, artist, (shown, view) in zip(self._panels, self._artists, self._views, strict=True):
            values = panels.marginal(shown, shown.read_frame(frame), view)
            factor = 1.0
            if len(view) == 1:
                factor = scales.magnification(shown, frame, values, panel.get_ylim()[1])
                artist.set_ydata(factor * values)
            else:
                artist.set_array(panels.patch_values(shown, scales.over_height(shown, values), view))
            self._cloud += paths.draw_cloud(panel, shown, frame, view, factor)
            time = f"t = {self._time[frame]:.4g}" if panel is self._panels[0] else ""
            panel.set_title(", ".join(filter(None, [panels.state_name(shown), time])) + scales.magnified(factor))
            find_fonts(panel.title)
        for cursor in self._cursors:
            cursor.set_xdata([self._time[frame]] * 2)
