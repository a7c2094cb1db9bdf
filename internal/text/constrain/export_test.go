package constrain

// The tests of notations read calls back with package answer, which imports this one. So they stand outside it.

const TestNodes = testNodes

var (
	Examples       = examples
	Matches        = matches
	TestVocabulary = testVocabulary
	Validator      = validator
	Wander         = wander
)
