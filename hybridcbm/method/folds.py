from hybridcbm.method.trained import compact  # noqa: F401  FORWARD
from hybridcbm.method.trained import given_to_classes  # noqa: F401  FORWARD
from hybridcbm.method.trained import in_every_fit  # noqa: F401  FORWARD
from hybridcbm.method.trained import taken_from_class  # noqa: F401  FORWARD
from hybridcbm.method.trained import with_one_more  # noqa: F401  FORWARD
from hybridcbm.method.trained import without_concepts  # noqa: F401  FORWARD
