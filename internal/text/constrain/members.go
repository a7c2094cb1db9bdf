package constrain

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/text/callform"
)

// objectBuilder makes the grammar of the objects of one shape. Each member sets a mark, by which the grammar knows which
// may come next.
type objectBuilder struct {
	*objectRules
	notation   notation
	isOpen     bool    // names may be made up
	nameShapes []shape // of propertyNames
	after      Node    // follows each member
	values     map[Node]Node
}

// namedMember is a member whose name is known.
type namedMember struct {
	name     string
	spelling string // up to the byte that ends the name
	value    Node   // a body
}

// bytesPerName is what the lists and maps of an objectBuilder take for one member.
const bytesPerName = 256

func (r *objectRules) build(notation notation, isArguments bool) Node {
	o := &objectBuilder{objectRules: r, notation: notation, after: r.Either(), values: map[Node]Node{}}
	o.nameShapes = o.shapesOf(o.nameTerms)
	names, isOpen := o.names()
	o.isOpen = isOpen
	o.scratchBytes += bytesPerName * len(names)
	defer func(bytes int) { o.scratchBytes -= bytes }(bytesPerName * len(names))
	// A function with "properties": {} takes no arguments. Anywhere else, that lists none and so allows any.
	isListed := o.listsProperties(1) || isArguments && o.listsProperties(0)
	isInvited := !isListed || o.describesOtherNames() || o.count.least > len(names)
	names = o.addListedNames(names, isOpen && isInvited)
	ordered, anywhere, optional, ok := o.properties(names)
	required := len(ordered) + len(anywhere)
	if !ok || o.count.and(span{required, Unbounded}).isEmpty() {
		return Never
	}

	all := o.newMarks(required + len(optional) + 1) // the last counts the members with other names
	orderedMarks, anywhereMarks := all.slice(0, len(ordered)), all.slice(len(ordered), required)
	spareMarks := all.slice(required, all.len())
	optionalMarks, otherMark := spareMarks.slice(0, len(optional)), spareMarks.slice(len(optional), spareMarks.len())
	other := Never
	if isOpen && o.count.hasRoom(required) {
		other = o.otherMembers(names, isInvited, o.counted(otherMark, required))
	}
	switch {
	case other == Never && o.count.least > required+len(optional):
		return Never
	case other != Never && o.count.least > required+1:
		o.gapOfCount()
	}

	// next is any member that may come now. separator is allowed only if there is one.
	next := o.Either(o.inOrder(ordered, orderedMarks, 0, len(ordered)), o.inAnyOrder(anywhere, anywhereMarks))
	opening, separator, closing := o.punctuation(next)
	o.addChoice(o.after, o.ifUnmarked(all.slice(0, required), separator))
	if o.count.hasRoom(required) {
		most := max(o.count.most-required-1, Unbounded)
		o.addChoice(next, o.ifMarked(spareMarks, 0, most, o.or(o.inAnyOrder(optional, optionalMarks), other)))
		o.addChoice(o.after, o.ifMarked(spareMarks, 0, most, o.or(o.ifUnmarked(optionalMarks, separator), o.needs(other, separator))))
	}
	closing = o.ifMarked(all.slice(0, required), required, Unbounded, o.ifMarked(all, o.count.least, Unbounded, closing))
	o.addChoice(o.after, o.withDependencies(optional, optionalMarks, closing))

	first := opening(required == 0 && o.count.least == 0)
	if spare := o.count.least - required; spare > 0 {
		first = o.needs(o.or(other, o.atLeast(spare, optional)), first)
	}
	isNeeded := map[Node]bool{}
	for _, p := range slices.Concat(ordered, anywhere) {
		if !isNeeded[p.value] {
			first, isNeeded[p.value] = o.needs(p.value, first), true
		}
	}
	return first
}

// atLeast returns a node that is live if count of the members can have a value. It is never matched.
func (o *objectBuilder) atLeast(count int, members []namedMember) Node {
	if count > len(members) {
		return Never
	}
	live := make([]Node, count+1) // by count, among the members so far
	live[0] = back
	for i, p := range members {
		for n := min(count, i+1); n > max(0, count-len(members)+i) && !o.hasFailed(); n-- {
			live[n] = o.or(live[n], o.needs(p.value, live[n-1]))
		}
	}
	return live[count]
}

// punctuation returns what stands before the first member, between two, and after the last.
func (o *objectBuilder) punctuation(member Node) (opening func(mayBeEmpty bool) Node, separator, closing Node) {
	end := back
	if o.notation == taggedArguments {
		member = o.SharedText(o.tags.BeforeKey+o.tags.Quote, member)
		separator, closing = member, end
	} else {
		end = o.Text("}", back)
		separator, closing = o.Comma(member), o.Space(end)
	}
	return func(mayBeEmpty bool) Node {
		first := member
		if mayBeEmpty {
			first = o.or(first, end)
		}
		if o.notation == taggedArguments {
			return o.openMarks(first)
		}
		return o.Text("{", o.openMarks(o.Space(first)))
	}, separator, closing
}

// gapOfCount names a least count of members that two with the same made-up name could seem to reach.
func (o *objectBuilder) gapOfCount() {
	for _, f := range o.facts {
		if f.kind == factMemberCount && f.least == o.count.least {
			o.gap(f.value, "names that the schema does not list could be repeated")
		}
	}
}

// addListedNames adds the names that propertyNames lists, if the model may choose among them.
func (o *objectBuilder) addListedNames(names []string, mayChoose bool) []string {
	if o.nameTerms == nil {
		return names
	}
	isKnown := map[string]bool{}
	for _, name := range names {
		isKnown[name] = true
	}
	for _, s := range o.nameShapes {
		o.reportGaps(s)
		rules := o.scalarsOf(typeString, o.factsOf(s))
		values, left := rules.values()
		rules.report(left)
		for _, v := range values {
			if name := v.text(); mayChoose && !isKnown[name] {
				names, isKnown[name] = append(names, name), true
			}
		}
	}
	return names
}

// properties sorts the names that can be written by where they may come. It fails if a required one cannot be.
func (o *objectBuilder) properties(names []string) (ordered, anywhere, optional []namedMember, ok bool) {
	var listed map[string]bool // by propertyNames, which would be slow to ask for each
	if o.nameTerms != nil && len(o.nameShapes) == 1 {
		listed = map[string]bool{}
		values, _ := o.scalarsOf(typeString, o.factsOf(o.nameShapes[0])).values()
		for _, v := range values {
			listed[v.text()] = true
		}
	}
	for _, name := range names {
		p := namedMember{name: name, spelling: o.spelling(name)}
		terms, isAllowed := o.member(o.reporting(o.named(name)))
		isOrdered, isRequired := o.isOrdered[name]
		if terms == nil && !isRequired && !o.isOpen {
			terms = o.ofOtherChoice(name)
		}
		if isAllowed && p.spelling != "" && !o.contradict(terms) && (listed[name] || o.allowsName(name)) {
			p.value = o.valueOf(name, terms)
		}
		switch {
		case p.value == Never && isRequired || o.hasFailed():
			return nil, nil, nil, false
		case p.value == Never:
		case isOrdered:
			ordered = append(ordered, p)
		case isRequired:
			anywhere = append(anywhere, p)
		default:
			optional = append(optional, p)
		}
	}
	optional = o.withoutOrphans(optional)
	if o.notation == gemmaValue { // its template sorts them, in the declaration as in earlier calls
		slices.SortStableFunc(ordered, func(a, b namedMember) int { return compareLowered(a.name, b.name) })
	}
	return ordered, anywhere, optional, true
}

// reporting returns a name that names the gap wherever it cannot be matched against a pattern.
func (o *objectBuilder) reporting(name memberName) memberName {
	matches := name.matches
	name.matches = func(patterned *value) (bool, error) {
		isMatch, err := matches(patterned)
		if err != nil {
			o.gap(patterned.parent, err.Error())
		}
		return isMatch, err
	}
	return name
}

func (o *objectBuilder) allowsName(name string) bool {
	if o.nameTerms == nil {
		return true
	}
	isAllowed, left := o.hasString(o.nameShapes, name)
	for _, u := range left {
		o.gap(o.nameTerms[0].value, u.reason)
	}
	return isAllowed
}

// withoutOrphans drops the optional members that need one which cannot be written.
func (o *objectBuilder) withoutOrphans(optional []namedMember) []namedMember {
	if o.dependencies == nil {
		return optional
	}
	values := map[string]Node{}
	for _, p := range optional {
		values[p.name] = p.value
	}
	o.propagate(func(d dependency) bool {
		_, isRequired := o.isOrdered[d.needed]
		isOrphan := values[d.name] != Never && values[d.needed] == Never && !isRequired
		if isOrphan {
			values[d.name] = Never
		}
		return isOrphan
	})
	for _, d := range o.dependencies { // only the whole grammar may show that the needed one has no value
		if values[d.name] != Never && values[d.needed] != Never {
			values[d.name] = o.needs(values[d.needed], values[d.name])
		}
	}
	for i, p := range optional {
		optional[i].value = values[p.name]
	}
	return slices.DeleteFunc(optional, func(p namedMember) bool { return p.value == Never })
}

// withDependencies goes on only if each optional member that has come has those that it needs.
func (o *objectBuilder) withDependencies(optional []namedMember, m marks, next Node) Node {
	if o.dependencies == nil {
		return next
	}
	markOf := map[string]marks{}
	for i, p := range optional {
		markOf[p.name] = m.slice(i, i+1)
	}
	for _, d := range o.dependencies {
		switch one, needed := markOf[d.name], markOf[d.needed]; {
		case one.len() == 0 || needed.len() == 0:
		case o.count.most != Unbounded && (o.isOpen || o.count.most < len(o.required)+len(optional)):
			o.gap(d.keyword, `"maxProperties" may leave no room for what a property needs`)
		default:
			next = o.or(o.ifMarked(one, 0, 0, next), o.ifMarked(needed, 1, Unbounded, next))
		}
	}
	return next
}

// ofOtherChoice returns the schema that another choice of anyOf has for a property, which is the one that is meant.
func (o *objectBuilder) ofOtherChoice(name string) []term {
	for property := range o.otherProperties {
		o.work++
		if property.name == name {
			return []term{{value: property}}
		}
	}
	return nil
}

// compareLowered compares as if both were in lower case. It reads only up to their first difference.
func compareLowered(a, b string) int {
	for a != "" && b != "" {
		x, xSize := utf8.DecodeRuneInString(a)
		y, ySize := utf8.DecodeRuneInString(b)
		if order := cmp.Compare(unicode.ToLower(x), unicode.ToLower(y)); order != 0 {
			return order
		}
		a, b = a[xSize:], b[ySize:]
	}
	return len(a) - len(b)
}

// notInBareNames would make a name without quotes end early or late.
const notInBareNames = " \t\r\n\",:<>[]{}"

// spelling returns a name as it is written, with the byte that ends it, or "" if it cannot be written.
func (o *objectBuilder) spelling(name string) string {
	switch {
	case o.notation == taggedArguments && (name == "" || strings.ContainsAny(name, callform.TagNameEnds+o.tags.Quote)):
		o.refuse(o.root, "this model cannot write a parameter with the name %.60q", name)
		return ""
	case !o.canWrite(name):
		return ""
	case o.notation == taggedArguments:
		return name + o.keyEnd()
	case o.notation == gemmaValue && name != "" && !strings.ContainsAny(name, notInBareNames):
		return name + ":"
	}
	return o.notation.quoted(name) + ":"
}

// valueOf returns the body for a member's value.
func (o *objectBuilder) valueOf(name string, terms []term) Node {
	if o.notation == taggedArguments {
		return o.parameterBody(name, terms)
	}
	return o.body(bodyRules{terms: terms, notation: o.notation})
}

// valueAfterName matches what follows the spelling of a name.
func (o *objectBuilder) valueAfterName(body, next Node) Node {
	if o.notation == taggedArguments {
		return o.taggedValue(body, next)
	}
	value := o.call(body, next)
	return o.or(value, o.Text(" ", value))
}

// marked sets a property's mark, and matches its value.
func (o *objectBuilder) marked(p namedMember, m marks, i int) Node {
	if o.values[p.value] == Never {
		o.values[p.value] = o.valueAfterName(p.value, o.after)
	}
	return o.mark(m, i, o.values[p.value])
}

// inOrder matches the first property that has not come yet, if its index is from i up to j.
func (o *objectBuilder) inOrder(properties []namedMember, m marks, i, j int) Node {
	switch j - i {
	case 0:
		return Never
	case 1:
		return o.ifMarked(m, i, i, o.Text(properties[i].spelling, o.marked(properties[i], m, i)))
	}
	middle := (i + j) / 2
	either := o.or(o.inOrder(properties, m, i, middle), o.inOrder(properties, m, middle, j))
	if j-i <= 8 { // so few are quickly tried one by one
		return either
	}
	return o.ifMarked(m, i, j-1, either)
}

// inAnyOrder matches any property that has not come yet.
func (o *objectBuilder) inAnyOrder(properties []namedMember, m marks) Node {
	slices.SortFunc(properties, func(a, b namedMember) int { return strings.Compare(a.spelling, b.spelling) })
	spellings := make([]string, len(properties))
	for i, p := range properties {
		spellings[i] = p.spelling
	}
	return o.byPrefix(spellings, m, func(i int) Node { return o.marked(properties[i], m, i) })
}

// counted follows a member with a made-up name. It sets their mark only as often as the count of members needs it.
func (o *objectBuilder) counted(m marks, required int) Node {
	switch spare := o.count.least - required; {
	case o.count.most != Unbounded:
		return o.mark(m, 0, o.after)
	case spare > 0:
		return o.or(o.ifMarked(m, 0, spare-1, o.mark(m, 0, o.after)), o.ifMarked(m, spare, Unbounded, o.after))
	}
	return o.after
}

// otherMembers matches a member whose name is not among names. Unless isInvited, the name matches some pattern.
func (o *objectBuilder) otherMembers(names []string, isInvited bool, next Node) (members Node) {
	for _, f := range o.facts {
		if f.kind == factAbsent {
			names = append(names, f.name)
		}
	}
	var patterns []string
	unread := map[string]error{}
	for _, patterned := range o.patterns() {
		if _, isKnown := unread[patterned.name]; isKnown {
			continue
		}
		unread[patterned.name] = o.checkPattern(patterned.name)
		if unread[patterned.name] == nil {
			patterns = append(patterns, patterned.name)
		} else {
			isInvited = true
		}
	}
	for _, class := range o.nameClasses(patterns) {
		terms, isAllowed := o.member(o.reporting(memberName{isClass: true, matches: func(patterned *value) (bool, error) {
			return slices.Contains(class.patterns, patterned.name), unread[patterned.name]
		}}))
		if isAllowed && (isInvited || class.patterns != nil) && !o.contradict(terms) {
			class.excluded = names
			members = o.or(members, o.otherName(class, o.valueAfterName(o.valueOf(unlistedName, terms), next)))
		}
	}
	return members
}

// nameClasses splits all names by the patterns that they match.
func (o *objectBuilder) nameClasses(patterns []string) []stringRules {
	const maxOverlaps = 16
	classes := []stringRules{{maxLength: Unbounded}}
	for _, pattern := range patterns {
		var split []stringRules
		for _, class := range classes {
			within, without := class, class
			within.patterns = append(slices.Clip(class.patterns), pattern)
			without.notPatterns = append(slices.Clip(class.notPatterns), pattern)
			o.work += 64 * len(patterns)
			switch {
			case o.hasFailed():
				return nil
			case class.patterns != nil && o.hasNoString(stringRules{patterns: within.patterns, maxLength: Unbounded}):
				split = append(split, class)
			case class.patterns != nil && len(classes) > len(patterns)+maxOverlaps: // names that match many are left out
				split = append(split, without)
			default:
				split = append(split, within, without)
			}
		}
		classes = split
	}
	return classes
}

// otherName matches the spelling of a name of a class that propertyNames allows.
func (o *objectBuilder) otherName(class stringRules, next Node) (name Node) {
	for _, s := range o.nameShapes {
		r := o.scalarsOf(typeString, o.factsOf(s))
		if s.types&typeString == 0 || r.enums != nil {
			continue
		}
		rules := r.strings
		rules.patterns = slices.Concat(rules.patterns, class.patterns)
		rules.notPatterns = slices.Concat(rules.notPatterns, class.notPatterns)
		rules.excluded = slices.Concat(rules.excluded, class.excluded)
		spell, end := o.bareName, ":"
		switch o.notation {
		case jsonValue:
			spell = o.stringValue
		case taggedArguments:
			end = o.keyEnd()
		}
		spelled, left := spell(rules, o.notation, o.Text(end, next))
		name = o.or(name, spelled)
		if cause := o.causeOfNames(); cause != nil && len(left) > 0 {
			o.gap(cause, left[0].reason)
		}
	}
	return name
}

// causeOfNames returns the keyword that says most of the names that are not listed. It returns nil if an object is valid
// whatever those names are.
func (o *objectBuilder) causeOfNames() *value {
	if patterns := o.patterns(); patterns != nil {
		return patterns[0].parent
	}
	if o.nameTerms != nil {
		return o.nameTerms[0].value
	}
	for _, f := range o.facts {
		if f.kind == factProperties {
			return firstOf(f.value, "additionalProperties", "properties", "patternProperties")
		}
	}
	for _, f := range o.facts {
		switch f.kind {
		case factAbsent, factDependency, factMember, factMemberCount:
			if f.value != nil {
				return f.value
			}
		}
	}
	return nil
}
