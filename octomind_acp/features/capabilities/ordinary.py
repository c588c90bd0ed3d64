"""Kinds of request that need no capability. They compete with the catalogue, however small that is."""

# A slash keeps these keys apart from the names of capabilities.
ORDINARY = {
    "ordinary/fixing": (
        "fix this bug in the function",
        "the tests fail after my change",
        "find out why the program crashes or hangs",
        "this returns the wrong result for an empty or null value",
        "catch the exception and log a useful error message",
        "there is a race or a memory leak in this code",
    ),
    "ordinary/building": (
        "implement a new feature in the app",
        "add an option or a flag to this command",
        "write a function that takes a list and returns a string",
        "create a class for the user model",
        "parse the config and store the values in a map",
        "implement a queue of jobs with a timer",
    ),
    "ordinary/serving": (
        "add an endpoint to the API",
        "the server responds with the wrong status code",
        "write a handler for this request",
        "make the client retry when the connection drops",
        "add a field to the schema and the query",
        "validate the input before it is saved",
    ),
    "ordinary/showing": (
        "build a form component for the page",
        "the layout looks wrong on a narrow screen",
        "change the style of this button",
        "show a dialog when the user clicks the icon",
        "add a widget to the view",
        "handle the event and update the state",
    ),
    "ordinary/tidying": (
        "refactor and clean up this code",
        "move the logic into its own module",
        "give these variables better names",
        "make this loop faster and use less memory",
        "remove the dead code and update the comments",
        "change the method to use a different type",
    ),
    "ordinary/checking": (
        "add unit tests for this code",
        "cover the missing cases with a test",
        "review my changes and list the problems",
        "document what this method does",
        "mock the client in the test",
        "check that this logic is correct",
    ),
    "ordinary/explaining": (
        "explain what this means",
        "how does this algorithm work",
        "what is the difference between these two",
        "which approach is better and why",
        "show me an example of the concept",
        "describe the pros and cons of this design",
    ),
    "ordinary/talking": (
        "hello, how are you",
        "thank you, looks good",
        "yes, continue with the next one",
        "no, that is not what I want, undo it",
        "never mind, forget it and try another way",
        "say that again in fewer words",
    ),
}
