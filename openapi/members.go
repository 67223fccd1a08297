package openapi

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// otherMembers names the embedded map in which the decoder keeps unknown members.
const otherMembers = ""

// member is a field that a struct's JSON object has.
type member struct {
	reflect.StructField
	options []string
	tagged  bool
	depth   int
	// behindPointer is set if it comes from an embedded pointer, which may be nil.
	behindPointer bool
}

func (m member) has(option string) bool { return slices.Contains(m.options, option) }

func (m member) mayBeOmitted() bool {
	return m.behindPointer || m.has("omitzero") || m.has("omitempty") && m.Type.Kind() != reflect.Struct
}

// membersOf settles a name as encoding/json does: the shallowest field has it, then the
// tagged one, and in a tie none.
func membersOf(t reflect.Type, d direction) map[string]member {
	rivals := map[string][]member{}
	collect(rivals, t, d, nil, false)
	rank := func(m member) int {
		if m.tagged {
			return 2 * m.depth
		}
		return 2*m.depth + 1
	}
	members := map[string]member{}
	for name, list := range rivals {
		slices.SortFunc(list, func(a, b member) int { return rank(a) - rank(b) })
		if len(list) == 1 || rank(list[0]) < rank(list[1]) {
			members[name] = list[0]
		}
	}
	return members
}

func collect(rivals map[string][]member, t reflect.Type, d direction, within []reflect.Type, behindPointer bool) {
	if slices.Contains(within, t) {
		return
	}
	for f := range t.Fields() {
		tag := strings.Split(f.Tag.Get("json"), ",")
		m := member{f, tag[1:], tag[0] != "", len(within), behindPointer}
		isStruct, isPointer := pointee(f.Type).Kind() == reflect.Struct, f.Type.Kind() == reflect.Pointer
		embedded := f.Anonymous && !m.tagged && isStruct || d == decoded && m.has("embed")
		switch {
		case f.Tag.Get("json") == "-", !f.IsExported() && (!f.Anonymous || !isStruct):
		case !f.IsExported() && isPointer && d == decoded: // The decoder cannot allocate it.
		case embedded && isStruct:
			collect(rivals, pointee(f.Type), d, append(within, t), behindPointer || isPointer)
		case embedded:
			rivals[otherMembers] = append(rivals[otherMembers], m)
		default:
			name := cmp.Or(tag[0], f.Name)
			rivals[name] = append(rivals[name], m)
		}
	}
}
