package constrain

// The tests of forms read calls back with package answer, which imports this one. So they stand outside it.

const (
	TestNodes           = testNodes
	Mistral, Gemma, XML = mistral, gemma, xml
)

var (
	Examples       = examples
	Matches        = matches
	TestVocabulary = testVocabulary
	Validator      = validator
	Wander         = wander
)
