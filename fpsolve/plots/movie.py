"""The density as a movie, beside its time series in an evolution."""

import logging
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib import animation
from matplotlib.artist import Artist

from fpsolve.errors import InputError
from fpsolve.plots import panels, paths
from fpsolve.plots.drawings import Drawing
from fpsolve.plots.style import BLUE
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

MOST_FRAMES = 300  # longer runs are thinned evenly


def write_movie(result: Result, time_series: Sequence[Drawing], path: Path) -> None:
    if not result.frames_done:
        raise InputError("this result has no frames to make a movie of; plot it to .png")
    frames = paths.even_frames(result.frames_done, MOST_FRAMES)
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
        self._result, self._views = result, panels.views(result)
        count = len(self._views) + len(time_series)
        self.figure = panels.new_figure(result, 5 if count == 1 else 4.4 * count, 4.4)
        self._panels = list(self.figure.subplots(1, count, squeeze=False)[0])
        self._cursors, self._cloud = [], list[Artist]()
        for draw_series in reversed(time_series):
            draw_series(panel := self._panels.pop())
            self._cursors.append(panel.axvline(result.time[0], color="k", linewidth=0.6))
        first = result.read_frame(0)
        if len(result.axes) == 1:
            panels.draw_line_viewport(self._panels[0], result, frames)
            self._line = self._panels[0].plot(result[result.axes[0]], panels.marginal(result, first, [0]), color=BLUE)[
                0
            ]
        else:
            self._maps = [
                panels.draw_map(p, result, first, view) for p, view in zip(self._panels, self._views, strict=True)
            ]
            self.figure.colorbar(self._maps[-1], ax=self._panels[-1], label="density / its peak", shrink=0.7)

    def show(self, frame: int) -> None:
        result = self._result
        marginals = [panels.marginal(result, result.read_frame(frame), view) for view in self._views]
        if len(result.axes) == 1:
            self._line.set_ydata(marginals[0])
        else:
            for image, values, view in zip(self._maps, marginals, self._views, strict=True):
                image.set_array(panels.patch_values(result, panels.over_peak(values), view))
        for artist in self._cloud:
            artist.remove()
        views = zip(self._panels, self._views, strict=True)
        self._cloud = [artist for panel, view in views for artist in paths.draw_cloud(panel, result, frame, view)]
        self._panels[0].set_title(f"$t$ = {result.time[frame]:.4g}")
        for cursor in self._cursors:
            cursor.set_xdata([result.time[frame]] * 2)
