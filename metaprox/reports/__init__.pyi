from .comparison import Difference as Difference
from .comparison import compare as compare
from .formats import markdown_table as markdown_table
from .frame import results as results
from .scores import Score as Score
from .scores import paired_difference as paired_difference
from .writing import Report as Report
from .writing import report as report
