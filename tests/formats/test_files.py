"""Files that are not what they seem are named for what they are, and a failed save leaves nothing behind."""

import io
import os
import pickle
import zipfile

import pytest

import graphlab as gl
from graphlab.formats import storage
from graphlab.ir import limits


def checkpoint():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


IMPOSTORS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "HTML": b"\n<!DOCTYPE html><title>404</title>",
    "server's error page": b"<title>Not Found</title>",
    "OpenVINO model": b'<?xml version="1.0"?>\n<net name="m" version="11">',
    "empty": b"",
    "PyTorch checkpoint": checkpoint(),
    "is a PyTorch": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),
}


@pytest.fixture
def graph():
    return gl.sym.relu(gl.sym.var("x", shape=(2, 3)), name="y").graph


@pytest.mark.parametrize("cause", IMPOSTORS)
@pytest.mark.parametrize("name", ["m.onnx", "m-symbol.json", "m.graphlab", "m.params"])
def test_an_impostor_is_named(tmp_path, name, cause):
    (tmp_path / name).write_bytes(IMPOSTORS[cause])
    with pytest.raises(gl.GraphlabError, match=cause):
        (gl.nd.load if name.endswith("params") else gl.load)(str(tmp_path / name))


@pytest.mark.parametrize("name", ["m.onnx", "m-symbol.json", "m.graphlab"])
def test_a_truncated_download_is_named(tmp_path, graph, name):
    graph.save(tmp_path / name)
    os.truncate(tmp_path / name, 60)
    with pytest.raises(gl.GraphlabError, match="truncated"):
        gl.load(tmp_path / name)


@pytest.mark.parametrize("name", ["Modèle final.ONNX", "Modèle final-symbol.JSON", "Modèle final.GraphLab"])
def test_the_extension_chooses_the_format_in_any_case(tmp_path, graph, name):
    graph.save(tmp_path / name)
    assert gl.run(gl.load(tmp_path / name), [[[-1, 0, 1]] * 2])[0].tolist() == [[0, 0, 1]] * 2


def test_what_is_no_model_is_named(tmp_path):
    (tmp_path / "net-0003.params").write_bytes((0x112).to_bytes(8, "little"))
    (tmp_path / "notes.txt").write_text("hello")
    causes = {"net-0003.params": "net-symbol.json", "notes.txt": "extension", "gone.onnx": "no such", ".": "folder"}
    for name, cause in causes.items():
        with pytest.raises(gl.GraphlabError, match=cause):
            gl.load(tmp_path / name)


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, '{"keras_version": "3.0"}')
    return buffer.getvalue()


FOREIGN = {
    "m.ort": (b"\x14\0\0\0ORTM" + bytes(16), "ORT-format model.*optimized_model_filepath"),
    "m.xml": (b'<?xml version="1.0"?>\n<!-- IR -->\n<net name="m">', "OpenVINO model.*convert it to ONNX"),
    "m.tflite": (b"\x1c\0\0\0TFL3" + bytes(16), "TensorFlow Lite model.*tf2onnx"),
    "m.keras": (zipped("metadata.json", "config.json"), "Keras model.*format='onnx'"),
    "m.gguf": (b"GGUF\x03\0\0\0" + bytes(16), "GGUF file.*gguf_file="),
    "m.safetensors": (b'\x08\0\0\0\0\0\0\0{"w":{}}', "safetensors file.*load_model"),
    "m.pt2": (zipped("m/data/weights/weight_0"), r"torch\.export\.load\('.*'\)\.module\(\)"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_another_format_is_known_by_its_first_bytes(tmp_path, name):
    for file in (tmp_path / name, tmp_path / "renamed.onnx"):
        file.write_bytes(FOREIGN[name][0])
        with pytest.raises(gl.GraphlabError, match=f"' is an? .*{FOREIGN[name][1]}"):
            gl.load(file)


@pytest.mark.parametrize("name", FOREIGN)
def test_another_format_is_known_by_its_name_unless_its_download_failed(tmp_path, name):
    for content, cause in ((b"\1\2\3", FOREIGN[name][1]), (IMPOSTORS["Git LFS pointer"], "Git LFS")):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(gl.GraphlabError, match=cause):
            gl.load(tmp_path / name)


def test_the_weights_beside_an_openvino_network_are_not_taken_for_pytorchs(tmp_path):
    (tmp_path / "m.xml").write_bytes(FOREIGN["m.xml"][0])
    (tmp_path / "m.bin").write_bytes(b"\1\2\3")
    with pytest.raises(gl.GraphlabError, match="OpenVINO"):
        gl.load(tmp_path / "m.bin")


def test_a_url_is_not_taken_for_a_missing_file():
    with pytest.raises(gl.GraphlabError, match="is a URL"):
        gl.load("https://example.invalid/m.onnx")


def test_a_file_past_the_limit_is_refused(tmp_path, graph, monkeypatch):
    graph.save(tmp_path / "m.graphlab")
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    with pytest.raises(gl.GraphlabError, match="limit of 10"):
        gl.load(tmp_path / "m.graphlab")


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.graphlab").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(gl.GraphlabError, match="No space left"):
        storage.write_atomically(tmp_path / "m.graphlab", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"m.graphlab": b"old"}


def test_saving_into_a_missing_folder_says_so(tmp_path, graph):
    with pytest.raises(gl.GraphlabError, match="no folder"):
        graph.save(tmp_path / "nowhere" / "m.graphlab")
