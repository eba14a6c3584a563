"""Drawing from a picture, as people have them."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import sdkiln
from sdkiln_backends import pictures
from sdkiln_backends.pictures import fitted, read_picture, size_to_draw
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.manifest import read_manifest
from sdkiln_backends.protocol.shapes import Size
from tests.support.app import manifest_of
from tests.support.checkpoints import VAE_FILE, altered_practice_model
from tests.support.pictures import psnr, square_picture, subject_colour

PICTURE = square_picture()
GREY = PICTURE.convert("L")
_ORIENTATION = 0x0112


def turned(path, orientation, undone_by):
    exif = Image.Exif()
    exif[_ORIENTATION] = orientation
    PICTURE.transpose(undone_by).save(path, exif=exif, quality=98, subsampling=0, lossless=True)


def half_transparent(path):
    picture = PICTURE.convert("RGBA")
    picture.paste((255, 0, 0, 0), (0, 96, 128, 192))
    picture.save(path, lossless=True)


ON_WHITE = PICTURE.copy()
ON_WHITE.paste("white", (0, 96, 128, 192))
SAVED = {
    "phone.JPG": (lambda path: turned(path, 6, Image.Transpose.ROTATE_90), PICTURE),
    "upside-down.jpeg": (lambda path: turned(path, 3, Image.Transpose.ROTATE_180), PICTURE),
    "mirrored.webp": (lambda path: turned(path, 2, Image.Transpose.FLIP_LEFT_RIGHT), PICTURE),
    "turned.png": (lambda path: turned(path, 8, Image.Transpose.ROTATE_270), PICTURE),
    "print.jpg": (lambda path: PICTURE.convert("CMYK").save(path, quality=98), PICTURE),
    "alpha.png": (half_transparent, ON_WHITE),
    "alpha.webp": (half_transparent, ON_WHITE),
    "palette.png": (lambda path: PICTURE.quantize(8).save(path), PICTURE),
    "grey.jpg": (lambda path: GREY.save(path, quality=98), GREY),
    "grey-alpha.png": (lambda path: GREY.convert("LA").save(path), GREY),
    "16-bit.png": (lambda path: Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257).save(path), GREY),
    "16-bit.tif": (
        lambda path: Image.fromarray((np.asarray(GREY).astype(np.uint16) * 257).astype(">u2")).save(path),
        GREY,
    ),
    "float.tif": (lambda path: Image.fromarray(np.asarray(GREY, np.float32) / 255).save(path), GREY),
    "moving.gif": (lambda path: PICTURE.save(path, save_all=True, append_images=[ImageOps.flip(PICTURE)]), PICTURE),
    "really a webp.png": (lambda path: PICTURE.save(path, "WEBP", lossless=True), PICTURE),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_kind_of_file_gives_the_picture_that_people_see(tmp_path, name):
    save, seen = SAVED[name]
    save(tmp_path / name)
    assert psnr(read_picture(tmp_path / name), seen.convert("RGB")) > 40


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"]), st.integers(0, 400), st.binary(max_size=8))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, kind, place, noise):
    PICTURE.resize((16, 24)).save(whole := io.BytesIO(), kind)
    data, path = whole.getvalue(), tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data[:place] + noise + data[place + len(noise) :] if noise else data[:place])
    try:
        outcome = read_picture(path).mode
    except KilnError as error:
        outcome = error.finding.code
    assert outcome in ("RGB", "picture-unreadable", "picture-too-large")


def test_the_limit_is_on_what_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PIXELS", 2000)
    monkeypatch.setattr(pictures, "_LARGEST_USEFUL", (32, 32))
    for name in ("large.jpg", "large.png"):
        PICTURE.save(tmp_path / name)
    assert read_picture(tmp_path / "large.jpg").size == (32, 48)
    with pytest.raises(KilnError, match="megapixels"):
        read_picture(tmp_path / "large.png")


@pytest.mark.parametrize(
    ("picture", "in_a_range", "cropped"),
    [
        ((96, 72), (96, 72), False),
        ((101, 77), (96, 72), False),
        ((2000, 3000), (128, 192), False),
        ((4032, 3024), (184, 136), False),
        ((20, 20), (160, 160), False),
        ((5000, 500), (192, 64), True),
        ((1, 1), (160, 160), False),
    ],
)
def test_the_size_follows_the_picture(demo, img2img_demo, picture, in_a_range, cropped):
    assert size_to_draw(Size(*picture), read_manifest(demo.export)) == Size(128, 192)
    assert size_to_draw(Size(*picture), read_manifest(img2img_demo.export)) == Size(*in_a_range)
    result, note = fitted(Image.new("RGB", picture), Size(*in_a_range))
    assert (result.size, note is not None) == (in_a_range, cropped)


def test_the_encoder_is_checked_at_the_favourite_size_and_shown_as_checked(app, img2img_demo):
    compared = [each for each in img2img_demo.json["check"]["comparisons"] if each["error"] is not None]
    assert {each["shape"].partition(",")[0] for each in compared if "-" in each["component"]} == {"128x192"}
    assert any(each["component"].startswith("vae_encoder") for each in compared)
    shown = app.start_plain("show", img2img_demo.export).communicate()[0]
    assert (shown.count("of PyTorch: the same in effect"), "Did not run" in shown) == (4, False)
    assert "--image photo.jpg" in shown


def test_generate_starts_from_a_photograph(app, img2img_demo, tmp_path):
    turned(photo := tmp_path / "my photo.jpg", 6, Image.Transpose.ROTATE_90)
    out = tmp_path / "out.png"
    picture = app("generate", img2img_demo.export, "--image", photo, "--strength", 0, "--out", out).ok().json["picture"]
    assert (picture["size"], picture["strength"]) == ("128x192", 0)
    assert psnr(out, PICTURE) > 22
    with Image.open(out) as saved:
        assert "Denoising strength: 0," in saved.info["parameters"]


def test_the_strength_decides_between_the_picture_and_the_prompt(img2img_demo):
    import torch

    with sdkiln.load(img2img_demo.export) as pipeline:
        low, high = (
            pipeline("a red square", PICTURE, strength=strength, num_inference_steps=10, generator=torch.manual_seed(1))
            for strength in (0.01, 1)
        )
    assert (subject_colour(low.images[0]), subject_colour(high.images[0])) == ("green", "red")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (("--image", "missing.png"), "picture-not-found"),
        (("--image", "notes.png"), "picture-unreadable"),
        (("--image", "good.png", "--strength", "1,5"), "argument-invalid"),
        (("--image", "good.png", "--strength", "nan"), "argument-invalid"),
        (("--image", "good.png", "--size", "512x512"), "size-not-built"),
        (("--prompt", "a", "--strength", "0.5"), "argument-invalid"),
        ((), "usage"),
    ],
)
def test_what_cannot_be_drawn_is_refused_at_once(app, img2img_demo, tmp_path, options, code):
    PICTURE.save(tmp_path / "good.png")
    (tmp_path / "notes.png").write_text("not a picture")
    reply = app("generate", img2img_demo.export, *options, "--out", "out.png", cwd=tmp_path)
    assert (reply.status, reply.codes) == (2, [code])


def test_an_export_without_the_encoder_offers_the_rebuild_that_adds_it(app, demo, tmp_path):
    PICTURE.save(tmp_path / "good.png")
    reply = app("generate", demo.export, "--image", tmp_path / "good.png", "--out", tmp_path / "out.png")
    assert (reply.status, reply.codes) == (2, ["feature-not-built"])
    assert reply.finding["fix"].endswith("--with img2img")
    rebuilt = app("rebuild", demo.export, "--with", "img2img", "--no-check", "--out", tmp_path / "new").ok()
    assert [step for step in app.steps_run(rebuilt) if step.startswith("build")] == ["build-vae_encoder-128x192-fp32"]
    assert manifest_of(rebuilt.export)["recipe"]["features"] == ["img2img"]


def test_a_vae_without_its_encoder_serves_txt2img_alone(app, tmp_path):
    def drop_encoder(tensors):
        for name in [name for name in tensors if name.startswith("encoder.")]:
            del tensors[name]

    model = altered_practice_model(tmp_path / "model", VAE_FILE, drop_encoder)
    app("plan", model).ok()
    assert app("plan", model, "--with", "IMG2IMG").codes == ["model-part-missing"]
    assert app("plan", model, "--with", "img2img, video").codes == ["feature-unknown"]
