"""What one visitor may ask of the app."""

MAX_UPLOAD_MEGABYTES = 20
MAX_MEGAPIXELS = 64
MAX_LOCATED = 16  # concepts that get heatmaps
MAX_LISTED = 50  # concepts in any other list
MAX_TAUGHT_PHOTOS, MAX_TAUGHT_PARTS, MAX_MARKS = 12, 6, 200
MAX_RANKED = 1_000  # photos in a search's downloads
MAX_CONCEPT_CHARACTERS = 100
MAX_CAPTION_CHARACTERS = 2_000
MAX_REQUEST_BYTES = 200_000  # of any request but an upload
MAX_WAITING = 100
KEPT_SECONDS = 3_600
