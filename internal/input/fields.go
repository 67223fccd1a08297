package input

import "reflect"

// Fields lists the fields whose path and query tags a Decoder of t reads.
func Fields(t reflect.Type) []reflect.StructField { return fieldsOf(pointee(t), nil, nil) }
