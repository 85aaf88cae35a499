import colorsys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from brainpy.data.readers.images import source
from brainpy.errors import BrainpyError
from brainpy.files import Inputs, replacing, tracking
from tests.data import naive
from tests.data.support import bound, keys, messages, sweep, write

RGB = np.random.default_rng(0).integers(0, 256, (6, 4, 6, 3), dtype=np.uint8)
BGR = RGB[..., ::-1]
MAP = "".join(f"pictures/{number}.png\t{number % 3}\n" for number in range(6))


@pytest.fixture(autouse=True)
def pictures(scratch_folder):
    Path("pictures").mkdir()
    for number, pixels in enumerate(RGB):
        Image.fromarray(pixels).save(f"pictures/{number}.png")


def opened(transforms="", dim=72, listed=MAP, **more):
    write("map.txt", listed)
    steps = ":".join(f"{{ type = {step} }}" for step in transforms.split(", ") if step)
    return bound(
        "deserializers = ({ type = ImageDeserializer ; module = ImageReader ; file = map.txt\n"
        f"input = {{ x = {{ transforms = ({steps}) }} ; y = {{ labelDim = 3 }} }} }})",
        {"x": dim, "y": 3},
        **more,
    )


def pixels(reader, *shape, **more):
    return np.reshape(sweep(reader, "x", **more), (-1, *shape))


def write_storage(name, **elements):
    body = "".join(f"<{key}>{value}</{key}>" for key, value in elements.items())
    write(name, f'<?xml version="1.0"?>\n<opencv_storage>{body}</opencv_storage>')


def matrix(values):
    return f"<data>{' '.join(map(str, np.ravel(values)))}</data>"


def test_pixels_are_bgr_and_transpose_makes_planes():
    np.testing.assert_array_equal(pixels(opened(), 4, 6, 3), BGR)
    np.testing.assert_array_equal(pixels(opened("Transpose"), 3, 4, 6), BGR.transpose(0, 3, 1, 2))
    assert sweep(opened(), "y") == [[np.eye(3)[number % 3].tolist()] for number in range(6)]


def test_the_plain_form_crops_scales_subtracts_and_shuffles():
    write("map.txt", MAP)
    mean = np.arange(48).reshape(4, 4, 3)
    write_storage("mean.xml", Channel=3, Row=4, Col=4, MeanImg=matrix(mean))
    settings = """readerType = ImageReader ; file = map.txt ; randomize = Auto ; y = { labelDim = 3 }
        x = { width = 4 ; height = 4 ; channels = 3 ; cropType = center ; sideRatio = 1 ; meanFile = mean.xml }"""
    reader, order = bound(settings, {"x": 48}, shuffle="config"), naive.swapped(6, 0)
    assert keys(reader) == [order]
    np.testing.assert_array_equal(pixels(reader, 3, 4, 4), (BGR[order, :, 1:5] - mean).transpose(0, 3, 1, 2))


def test_grey_and_other_modes():
    grey = pixels(opened("Scale ; width = 6 ; height = 4 ; channels = 1", 24), 4, 6)
    np.testing.assert_allclose(grey, RGB @ [0.299, 0.587, 0.114], atol=0.51)
    Image.fromarray(RGB[0, :, :, 0].astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(RGB[1]).convert("RGBA").save("alpha.png")
    deep, alpha = pixels(opened(listed="deep.png\t0\nalpha.png\t0"), 4, 6, 3)
    np.testing.assert_array_equal(deep, RGB[0, :, :, :1].repeat(3, axis=2))
    np.testing.assert_array_equal(alpha, BGR[1])


def decoded(name, shape, step=""):
    return pixels(opened(step, int(np.prod(shape)), f"{name}\t0\n"), *shape)[0]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_plain_jpeg_files_are_turned_upright_and_zip_members_are_not(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(RGB[0]).save("photo.jpg", exif=exif)
    with zipfile.ZipFile("all.zip", "w") as archive, Image.open("photo.jpg") as photo:
        archive.write("photo.jpg")
        stored, upright = (np.asarray(each)[..., ::-1] for each in (photo, ImageOps.exif_transpose(photo)))
    np.testing.assert_array_equal(decoded("photo.jpg", upright.shape), upright)
    np.testing.assert_array_equal(decoded("all.zip@/photo.jpg", stored.shape), stored)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive):
    Image.fromarray(np.tile(RGB[0], (8, 8, 1))).save("whole.jpg", progressive=progressive)
    write("open.jpg", Path("whole.jpg").read_bytes()[:-2])
    write("cut.jpg", Path("whole.jpg").read_bytes()[:-40])
    np.testing.assert_array_equal(decoded("open.jpg", (32, 48, 3)), decoded("whole.jpg", (32, 48, 3)))
    with pytest.raises(BrainpyError, match="cannot decode"):
        decoded("cut.jpg", (32, 48, 3))


def test_pixels_are_those_of_opencv():
    """The values that `cv2.imread` gives for these files."""
    write("deep.pgm", b"P5 2 1 65535\n\x12\x34\xab\xcd")
    assert decoded("deep.pgm", (2, 3)).tolist() == [[0x12] * 3, [0xAB] * 3]
    Image.new("RGBA", (1, 1), (200, 100, 50, 51)).save("alpha.tif")
    assert decoded("alpha.tif", (3,)).tolist() == [10, 20, 40]


def test_scaling_mixes_neighbours_without_smoothing():
    def scaled(width, height, more=""):
        step = f"Scale ; width = {width} ; height = {height} ; channels = 3 ; {more}"
        return pixels(opened(step, 3 * width * height), height, width, 3)

    np.testing.assert_allclose(scaled(3, 2), BGR.reshape(6, 2, 2, 3, 2, 3).mean(axis=(2, 4)), atol=0.5)
    np.testing.assert_array_equal(scaled(2, 4), BGR[:, :, 1::3])
    np.testing.assert_array_equal(scaled(3, 8, "interpolations = nearest"), BGR[:, :, ::2].repeat(2, axis=1))
    cubic = np.tensordot(BGR[:, :, 1:5], [-3 / 32, 19 / 32, 19 / 32, -3 / 32], (2, 0))
    np.testing.assert_allclose(scaled(3, 4, "interpolations = cubic")[:, :, 1], cubic.clip(0, 255), atol=0.5)
    np.testing.assert_array_equal(scaled(4, 4, "scaleMode = crop"), BGR[:, :, 1:5])
    border = ((0, 0), (1, 1), (0, 0), (0, 0))
    np.testing.assert_array_equal(scaled(6, 6, "scaleMode = pad"), np.pad(BGR, border, "edge"))
    np.testing.assert_array_equal(scaled(6, 6, "scaleMode = pad ; padValue = 0"), np.pad(BGR, border))


def test_ten_views():
    views = pixels(opened("Crop ; cropType = multiView10 ; cropSize = 2", 12), 10, 2, 2, 3)[3]
    five = [BGR[3, y : y + 2, x : x + 2] for y, x in ((0, 0), (0, 4), (2, 0), (2, 4), (1, 2))]
    np.testing.assert_array_equal(views, [*five, *(view[:, ::-1] for view in five)])


def test_random_crops_depend_on_the_position_alone(monkeypatch):
    crop = "Crop ; cropType = randomSide ; sideRatio = 0.75"
    unbroken = opened(crop, 27)
    epochs = [pixels(unbroken, 3, 3, 3, epoch=epoch) for epoch in range(40)]
    windows = [BGR[0, y : y + 3, x : x + 3][:, ::side] for y in (0, 1) for x in range(4) for side in (1, -1)]
    seen = {next(k for k, window in enumerate(windows) if (window == epoch[0]).all()) for epoch in epochs}
    assert len(seen) > 11
    monkeypatch.setattr(source, "MIN_THREADED_BYTES", 0)
    np.testing.assert_array_equal(pixels(opened(crop, 27), 3, 3, 3, epoch=7, size=2), epochs[7])
    assert (pixels(opened(crop, 27, seed=1), 3, 3, 3, epoch=7) != epochs[7]).any()


def test_saturation_keeps_hue_and_value():
    def hsv(image):
        return np.array([colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).astype(float)])

    before, after = hsv(BGR[0]), hsv(pixels(opened("Color ; saturationRadius = 0.5"), 4, 6, 3)[0])
    np.testing.assert_allclose(after[:, ::2], before[:, ::2], atol=1e-3)
    factor = (after[:, 1] / before[:, 1])[before[:, 1].argmin()]
    assert 0.001 < abs(factor - 1) <= 0.5
    np.testing.assert_allclose(after[:, 1], np.minimum(before[:, 1] * factor, 1), atol=1e-4)


def test_contrast_and_brightness_are_one_line_for_the_whole_image():
    changed = pixels(opened("Color ; brightnessRadius = 0.2 ; contrastRadius = 0.2"), 72)[0]
    inside, original = (changed > 0) & (changed < 255), BGR[0].ravel()
    slope, shift = np.polyfit(original[inside], changed[inside], 1)
    assert 0 < abs(slope - 1) <= 0.2 and 0 < abs(shift) <= 0.2 * original.mean()
    np.testing.assert_allclose(changed, (slope * original + shift).clip(0, 255), atol=1e-3)


def test_intensity_components_are_in_rgb_order():
    write_storage("colours.xml", EigVal=matrix([1, 0, 0]), EigVec=matrix(np.eye(3)))
    shifts = pixels(opened("Intensity ; intensityFile = colours.xml ; intensityStdDev = 5"), 4, 6, 3) - BGR
    assert not shifts[..., :2].any() and shifts[..., 2].any()


@pytest.mark.parametrize(
    "listed",
    [
        "\ufeff" + MAP.replace("\n", "\r\n\r\n").replace("/", "\\").rstrip(),
        MAP.replace("\t", " ").replace("pictures", ".../pictures"),
        MAP.replace("\t", ", ").replace("\n", ".0\n"),
        "".join('"{}"\t"{}"\n'.format(*line.split()) for line in MAP.splitlines()),
        MAP.replace("pictures/", "all.zip@/pictures/"),
        "".join(f"{number}\t{line}\n" for number, line in enumerate(MAP.splitlines())),
    ],
)
def test_ways_to_write_a_map_file(listed):
    with zipfile.ZipFile("all.zip", "w") as archive:
        for number in range(6):
            archive.write(f"pictures/{number}.png")
    reader = opened(listed=listed)
    np.testing.assert_array_equal(pixels(reader, 4, 6, 3), BGR)
    assert keys(reader) == [list(range(6))]


def test_no_output_replaces_an_archive_of_images():
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.write("pictures/0.png")
    with tracking(Inputs()):
        opened(listed="all.zip@/pictures/0.png\t0\n")
        with pytest.raises(BrainpyError, match="would replace an input"), replacing(Path("all.zip")) as temporary:
            temporary.write_text("report")
    assert zipfile.is_zipfile("all.zip")


def test_no_output_replaces_a_listed_image(cli):
    write("map.txt", MAP)
    write(
        "c.cntk",
        """command = W ; W = {
            action = write ; outputPath = $out$
            BrainScriptNetworkBuilder = { x = Input {48} ; png = Pass (x) ; outputNodes = (png) }
            reader = { readerType = ImageReader ; file = map.txt
                x = { width = 4 ; height = 4 ; channels = 3 } ; y = { labelDim = 3 } }
        }""",
    )
    before = Path("pictures/4.png").read_bytes()
    for arguments in (["out=pictures/../pictures/4"], ["out=r", "stderr=pictures/4.png"]):
        log = cli("c.cntk", *arguments).log
        assert "would replace an input" in log and "map.txt:5:1" in log
    assert Path("pictures/4.png").read_bytes() == before
    write("pictures/other.png", "old")
    assert cli("c.cntk", "out=pictures/other").status == 0


def test_images_join_a_text_file():
    write("map.txt", MAP)
    write("targets.ctf", "".join(f"|t {number}\n" for number in range(6)))
    settings = """deserializers = ({ type = ImageDeserializer ; file = map.txt
        input = { x = { transforms = ({ type = Cast }) } ; ignored = { labelDim = 1 } }
    } : { type = CNTKTextFormatDeserializer ; file = targets.ctf ; input = { t = { dim = 1 ; format = dense } } })"""
    reader = bound(f"{settings} ; randomizationSeed = 1", {"x": 72, "t": 1}, shuffle="config")
    order = np.ravel(sweep(reader, "t")).astype(int)
    assert order.tolist() == naive.shuffled([[k] for k in range(6)], [1] * 6, 1, 128, False) != sorted(order)
    np.testing.assert_array_equal(pixels(reader, 4, 6, 3), BGR[order])


def test_messages(snapshot):
    Image.new("RGB", (2, 2)).save("small.png")
    Image.new("F", (2, 2)).save("float.tif")
    write_storage("mean.xml", Channel=1, Row=1, Col=1, MeanImg=matrix([0]))
    cases = {
        "missing image": ("", 72, MAP + "pictures/9.png\t0\n"),
        "not an image": ("", 72, MAP + "map.txt\t0\n"),
        "class too large": ("", 72, MAP + "pictures/0.png\t3\n"),
        "class name": ("", 72, "pictures/0.png\tcat\n"),
        "id twice": ("", 72, "4\tpictures/0.png\t0\n4\tpictures/1.png\t0\n"),
        "id on some lines": ("", 72, MAP + "2\tpictures/0.png\t0\n"),
        "32-bit pixels": ("", 72, "float.tif\t0\n"),
        "cropRatio": ("Crop ; cropRatio = 0.8",),
        "empty map": ("", 72, "\n"),
        "other size": ("", 72, MAP + "small.png\t0\n"),
        "other input size": ("", 10),
        "unknown transform": ("Resize",),
        "transform after Transpose": ("Transpose, Crop",),
        "both ratios": ("Crop ; sideRatio = 0.5 ; areaRatio = 0.5",),
        "ratios reversed": ("Crop ; sideRatio = 0.9:0.5",),
        "mean of another size": ("Mean ; meanFile = mean.xml",),
        "mean that is not XML": ("Mean ; meanFile = map.txt",),
    }
    snapshot("images", messages(cases, lambda *case: opened(*case).validate()))
