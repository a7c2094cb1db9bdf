package regular

// Dates, times and durations: RFC 3339, section 5.6 and appendix A.
const (
	leapYear = `\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00`
	date     = `(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(` + leapYear + `)-02-29)`
	minute   = `([01]\d|2[0-3]):[0-5]\d`
	// A leap second is the last of a day in UTC. Its local times would take an automaton 1,440 branches.
	clock    = `(` + minute + `:[0-5]\d(\.\d+)?([Zz]|[+-]` + minute + `)|23:59:60(\.\d+)?([Zz]|[+-]00:00))`
	hours    = `T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)`
	duration = `P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)(` + hours + `)?|` + hours + `|\d+W)`
)

// Addresses: RFC 3986, section 3.2.2. Host names: RFC 1123, section 2.1. Mailboxes: RFC 5321, sections 4.1.2 and 4.5.3.1.
const (
	hex    = `[\da-fA-F]`
	octet  = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4   = octet + `(\.` + octet + `){3}`
	group  = hex + `{1,4}`
	groups = `(` + group + `:)`
	ipv6   = `((` + groups + `{6}|::` + groups + `{5}|(` + group + `)?::` + groups + `{4}|(` +
		groups + `?` + group + `)?::` + groups + `{3}|(` + groups + `{0,2}` + group + `)?::` + groups + `{2}|(` +
		groups + `{0,3}` + group + `)?::` + groups + `|(` + groups + `{0,4}` + group + `)?::)(` + groups + group + `|` + ipv4 + `)|(` +
		groups + `{0,5}` + group + `)?::` + group + `|(` + groups + `{0,6}` + group + `)?::)`

	label   = `[a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?`
	domain  = `(` + label + `(\.(?!$)|$))+$`
	atom    = "[\\w!#$%&'*+/=?^`{|}~-]+"
	mailbox = `(?=[^]{1,254}$)((?![^@]{65})` + atom + `(\.` + atom + `)*|"([ !#-[\]-~]|\\[ -~]){0,62}")@(` +
		domain + `|\[(` + ipv4 + `|IPv6:` + ipv6 + `)\])`
)

// What an IRI may have beyond a URI: RFC 3987, section 2.2.
const (
	international = `\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\u{10000}-\u{1fffd}\u{20000}-\u{2fffd}\u{30000}-\u{3fffd}` +
		`\u{40000}-\u{4fffd}\u{50000}-\u{5fffd}\u{60000}-\u{6fffd}\u{70000}-\u{7fffd}\u{80000}-\u{8fffd}\u{90000}-\u{9fffd}` +
		`\u{a0000}-\u{afffd}\u{b0000}-\u{bfffd}\u{c0000}-\u{cfffd}\u{d0000}-\u{dfffd}\u{e1000}-\u{efffd}`
	private = `\ue000-\uf8ff\u{f0000}-\u{ffffd}\u{100000}-\u{10fffd}`
)

const (
	percent = `%` + hex + hex
	// RFC 6570, section 2.
	variable = `(\w|` + percent + `)(\.?(\w|` + percent + `))*(:[1-9]\d{0,3}|\*)?`
	template = `([!#$&-;=?-[\]_a-z~` + international + private + `]|` + percent + `|\{[+#./;?&=,!@|]?` + variable + `(,` + variable + `)*\})*`
	// RFC 6901, section 3.
	pointer = `(/([^/~]|~[01])*)*`
)

// uri follows RFC 3986, appendix A. letters may stand wherever its unreserved characters do, and queryLetters in the query.
func uri(letters, queryLetters string, mayBeRelative bool) string {
	const plain = `\w.~!$&'()*+,;=\-`
	one := func(more string) string { return `([` + plain + letters + more + `]|` + percent + `)` }
	host := `(\[(` + ipv6 + `|[vV]` + hex + `+\.[` + plain + `:]+)\]|` + one(``) + `*)`
	path := `(/` + one(`:@/`) + `*)?`
	scheme, withoutAuthority := `[a-zA-Z][a-zA-Z\d+.-]*:`, `(?!//)`+one(`:@/`)+`*`
	withAuthority := `//(` + one(`:`) + `*@)?` + host + `(:\d*)?` + path
	start := scheme + `(` + withAuthority + `|` + withoutAuthority + `)`
	if mayBeRelative {
		start = `(` + scheme + `)?` + withAuthority + `|` + scheme + withoutAuthority + `|(?!//)` + one(`@`) + `*` + path
	}
	return `(` + start + `)(\?` + one(`:@/?`+queryLetters) + `*)?(#` + one(`:@/?`) + `*)?`
}

// IsFormat reports whether JSON Schema defines a format. Three of those have no automaton: a regex nests without limit, and
// international names follow IDNA's tables and Punycode.
func IsFormat(name string) bool {
	return formatPattern(name) != "" || name == "regex" || name == "idn-email" || name == "idn-hostname"
}

// formatPattern returns a pattern for all of a text, or "".
func formatPattern(name string) string {
	switch name {
	case "date":
		return date
	case "time":
		return clock
	case "date-time":
		return date + `[Tt]` + clock
	case "duration":
		return duration
	case "ipv4":
		return ipv4
	case "ipv6":
		return ipv6
	case "hostname":
		return `(?=[^]{1,253}$)` + domain
	case "email":
		return mailbox
	case "uri", "uri-reference":
		return uri(``, ``, name != "uri")
	case "iri", "iri-reference":
		return uri(international, private, name != "iri")
	case "uri-template":
		return template
	case "uuid": // RFC 4122, section 3
		return hex + `{8}(-` + hex + `{4}){3}-` + hex + `{12}`
	case "json-pointer":
		return pointer
	case "relative-json-pointer":
		return `(0|[1-9]\d*)(#|` + pointer + `)`
	}
	return ""
}
