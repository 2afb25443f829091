# One pytest process imports torch, and forks the ranks of every job that it tests.
add_python_test(torch.process ${Python_EXECUTABLE} ${pytest})
