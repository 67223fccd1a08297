package manual

import "bytes"
