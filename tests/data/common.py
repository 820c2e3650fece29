from pathlib import Path

from PIL import Image


def summary(data):
    return [(sample.name, [caption.text for caption in sample.captions], sample.labels) for sample in data]


def write(root, files):
    """Files from a dict of text, bytes or PIL images, or empty ones from a list of names."""
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, b"")).items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif
