"""Scores of images against their originals, and of samples against real data."""

from jaxgen.metrics.digits import digit_features
from jaxgen.metrics.distributions import fid, inception_score, kid
from jaxgen.metrics.features import FeatureFunction, Features, extract, sample_quality
from jaxgen.metrics.inception import inception_features
from jaxgen.metrics.pixels import psnr, ssim, ssim_map

__all__ = [
    "FeatureFunction",
    "Features",
    "digit_features",
    "extract",
    "fid",
    "inception_features",
    "inception_score",
    "kid",
    "psnr",
    "sample_quality",
    "ssim",
    "ssim_map",
]
