# Fills in the man page's template from what the command and each of its subcommands print for --help.
# usage: cmake -DTAMIS=COMMAND -DTEMPLATE=FILE -DOUTPUT=FILE -P WriteManual.cmake
cmake_minimum_required(VERSION 3.22)

function(ask result)
  execute_process(COMMAND ${TAMIS} ${ARGN} OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

# Help is a line of usage, a description, and indented options, whose meanings follow a gap or fill the next line.
function(describe result command)
  ask(text ${command} --help)
  string(REPLACE "\\" "\\e" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
  string(REGEX REPLACE "\n   +" "  " text "${text}")
  # A form that fills its column leaves a gap of one space, but forms have no word in lower case.
  string(REGEX REPLACE "\n  ([^ \n]+( [^ a-z\n][^ \n]*| [a-z0-9]+\\|[^ \n]*)*) +" "\n.TP\n\\\\fB\\1\\\\fR\n" text "${text}")
  string(REGEX REPLACE "^usage: ([^\n]*)\n\n" ".SS ${command}\n\\\\fB\\1\\\\fR\n.PP\n" text "${text}")
  string(REPLACE "\n\n" "\n" text "${text}")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

ask(version --version)
string(STRIP "${version}" version)
ask(overview --help)
string(REGEX MATCH "\n(\n  [^\n]+)+" table "${overview}")
string(REGEX MATCHALL "\n  [a-z]+" names "${table}")
list(TRANSFORM names STRIP)

set(commands "")
foreach(name IN LISTS names)
  describe(section ${name})
  string(APPEND commands "${section}")
endforeach()
string(STRIP "${commands}" commands)
file(READ ${TEMPLATE} page)
string(CONFIGURE "${page}" page @ONLY)
file(WRITE ${OUTPUT} "${page}")
