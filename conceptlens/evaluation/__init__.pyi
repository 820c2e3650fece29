from .experiments import evaluate_detection as evaluate_detection
from .experiments import evaluate_extraction as evaluate_extraction
from .experiments import evaluate_gandelsman as evaluate_gandelsman
from .experiments import evaluate_pointing as evaluate_pointing
from .experiments import evaluate_segmentation as evaluate_segmentation
from .experiments import probe_hallucination as probe_hallucination
