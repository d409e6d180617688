"""``ai.onnx.ml``, in which scikit-learn, XGBoost and LightGBM models are exported.

Where its specification leaves something open, as it does for classifiers of two classes, onnxruntime is followed:
the exporters are written against it.
"""

from graphlab.dialects.onnx.ml import features, linear, trees  # noqa: F401
